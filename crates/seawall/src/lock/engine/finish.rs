use futures_util::future::BoxFuture;

use super::Engine;

/// Runs `work` in the caller's task, and in the background if the caller is cancelled.
///
/// A request that is dropped halfway could reach the backend after the release that is meant to
/// undo it. Spawning every request would prevent that too, but at the cost of two task switches.
pub(super) async fn finish<T: Send + 'static>(
    engine: &Engine,
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    let mut rest = Rest { engine, work: None };
    let output = rest.work.insert(Box::pin(work)).await;
    rest.work = None;
    output
}

struct Rest<'a, T: Send + 'static> {
    engine: &'a Engine,
    work: Option<BoxFuture<'static, T>>,
}

impl<T: Send + 'static> Drop for Rest<'_, T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.engine.spawn(work);
        }
    }
}
