// What the views share. Users' text only ever becomes text nodes.

export const $ = (selector) => document.querySelector(selector);

/** `make("a.quiet", { href }, "text")` */
export function make(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

let toastTimer;
export function toast(message) {
  $("#toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 5000);
}

/** Runs `action` with the button off, and shows a failure in its form or else as a toast. */
export async function attempt(button, action) {
  const notice = button.form?.querySelector(".error");
  notice?.replaceChildren();
  button.disabled = true;
  try {
    await action();
  } catch ({ message }) {
    notice ? notice.append(message) : toast(message);
  } finally {
    button.disabled = false;
  }
}

export function button(name, label, action) {
  const element = make(name, { type: "button", onclick: () => attempt(element, action) }, label);
  return element;
}

export function onSubmit(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    attempt(form.querySelector(".primary"), () => action(Object.fromEntries(new FormData(form))));
  };
}

export async function copy(text) {
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(text);
  } else {
    // Over plain HTTP a page has only the old way.
    const field = document.body.appendChild(make("input", { value: text }));
    field.select();
    document.execCommand("copy");
    field.remove();
  }
  toast(`Copied ${text}`);
}

/** Wraps a function that loads, so that an answer which a newer call has overtaken is dropped. */
export function latest(load, show) {
  let calls = 0;
  return async (...args) => {
    const call = ++calls;
    const loaded = await load(...args);
    if (call === calls) show(loaded, ...args);
  };
}
