//! Headless Chromium, driven by its DevTools protocol over a pipe. It ends when the pipe closes.

use std::path::Path;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{eventually, in_time};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Split};
use tokio::process::{Child, ChildStdout, Command};

pub struct Browser {
    process: Child,
    messages: Split<BufReader<ChildStdout>>,
    session: Option<Value>,
    calls: u64,
    /// Exceptions that no script caught, and what the page's policy blocked.
    pub complaints: Vec<Value>,
    profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (profile, chromium) = (
            TempDir::new().unwrap(),
            testkit::program("chromium", "chromium"),
        );
        let mut process = Command::new("sh")
            .args([
                "-c",
                r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#,
                "sh",
            ])
            .arg(chromium.get_program())
            .args([
                "--headless",
                "--remote-debugging-pipe",
                "--disable-gpu",
                "--no-first-run",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
            ])
            .args([
                "--disable-sync",
                "--disable-quic",
                "--no-proxy-server",
                "--hide-scrollbars",
            ])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .args(
                rustix::process::geteuid()
                    .is_root()
                    .then_some("--no-sandbox"),
            )
            .arg("about:blank")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut browser = Self {
            messages: BufReader::new(process.stdout.take().unwrap()).split(0),
            process,
            session: None,
            calls: 0,
            complaints: Vec::new(),
            profile,
        };
        let clipboard = json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]});
        browser.call("Browser.grantPermissions", clipboard).await;
        let tab = browser
            .call("Target.createTarget", json!({"url": "about:blank"}))
            .await;
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session =
            Some(browser.call("Target.attachToTarget", attach).await["sessionId"].take());
        for domain in ["Page", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({})).await;
        }
        browser
            .call(
                "Emulation.setFocusEmulationEnabled",
                json!({"enabled": true}),
            )
            .await;
        browser
    }

    pub async fn close(mut self) {
        drop(self.process.stdin.take());
        in_time("the browser ends", self.process.wait())
            .await
            .unwrap();
        drop(self.profile);
    }

    pub async fn go_to(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url})).await;
    }

    pub async fn resize(&mut self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600});
        self.call("Emulation.setDeviceMetricsOverride", screen)
            .await;
    }

    /// The script's value. `$` is `document.querySelector`.
    pub async fn run(&mut self, script: &str) -> Value {
        let options = json!({
            "expression": script, "includeCommandLineAPI": true, "returnByValue": true, "awaitPromise": true,
        });
        self.call("Runtime.evaluate", options).await["result"]["value"].take()
    }

    pub async fn until(&mut self, condition: &str) {
        eventually(condition, async || self.run(condition).await == true).await;
    }

    pub async fn shows(&mut self, selector: &str, text: &str) {
        let element = format!("$({selector:?})");
        self.until(&format!(
            "{element}.checkVisibility() && {element}.innerText.includes({text:?})"
        ))
        .await;
    }

    /// With the mouse, so that it fails for what is hidden or covered.
    pub async fn click(&mut self, selector: &str) {
        let element = format!("$({selector:?})");
        self.until(&format!(
            "{element}.checkVisibility() && !{element}.disabled"
        ))
        .await;
        let locate = format!(
            "{element}.scrollIntoView({{block: 'nearest'}}); {element}.getBoundingClientRect().toJSON()"
        );
        let place = self.run(&locate).await;
        let middle = |from: &str, size: &str| {
            place[from].as_f64().unwrap() + place[size].as_f64().unwrap() / 2.0
        };
        let (x, y) = (middle("x", "width"), middle("y", "height"));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event).await;
        }
    }

    /// Replaces what the field has.
    pub async fn fill(&mut self, selector: &str, text: &str) {
        self.click(selector).await;
        self.run("document.activeElement.select()").await;
        self.call("Input.insertText", json!({"text": text})).await;
    }

    /// Checks that the page fits the screen, and saves it as `target/tmp/NAME.png`.
    pub async fn photograph(&mut self, name: &str) {
        let shot = self.call("Page.captureScreenshot", json!({})).await;
        let png = BASE64_STANDARD
            .decode(shot["data"].as_str().unwrap())
            .unwrap();
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png"));
        std::fs::write(path, png).unwrap();
        let fits = "document.documentElement.scrollWidth <= document.documentElement.clientWidth";
        assert_eq!(
            self.run(fits).await,
            true,
            "{name} is wider than the screen"
        );
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params).await;
        loop {
            let message = in_time(method, self.messages.next_segment()).await;
            let message = message.unwrap().expect("the browser has ended");
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            match message["method"].as_str() {
                None if message["id"] == id => return message["result"].take(),
                Some("Page.javascriptDialogOpening") => {
                    let answer = json!({"accept": true, "promptText": "Typed name"});
                    self.send("Page.handleJavaScriptDialog", answer).await;
                }
                Some("Runtime.exceptionThrown") => self.complaints.push(message),
                _ if message["params"]["entry"]["source"] == "security" => {
                    self.complaints.push(message)
                }
                _ => {}
            }
        }
    }

    async fn send(&mut self, method: &str, params: Value) -> u64 {
        self.calls += 1;
        let mut message = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        let pipe = self.process.stdin.as_mut().unwrap();
        pipe.write_all(format!("{message}\0").as_bytes())
            .await
            .unwrap();
        self.calls
    }
}
