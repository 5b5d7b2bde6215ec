// Loads a part of the page, and says whether that part is loading, has failed or is out of date.

import { $, make } from "./dom.js";

/**
 * Only the latest load counts, and content is visible only under the question that it answers. So
 * a list never shows the rows of another filter, nor a chart the figures of another period.
 */
export class Loader {
  #element;
  #loads = 0;
  /** @type {string | null} The question that the content answers. */
  #answered = null;

  /** @param {HTMLElement} element It has a `.status` and a `.content`. */
  constructor(element) {
    this.#element = element;
  }

  /** Hides the content, and ignores any load that is under way. */
  reset() {
    this.#loads += 1;
    this.#answered = null;
    $(".content", this.#element).hidden = true;
  }

  /**
   * @template Answer
   * @param {string} question While it is the same as before, the old content stays visible.
   * @param {() => Promise<Answer>} fetchAnswer
   * @param {(answer: Answer) => void} show
   */
  async load(question, fetchAnswer, show) {
    if (question !== this.#answered) this.reset();
    const load = ++this.#loads;
    const isRefresh = this.#answered !== null;
    this.#setState("loading", isRefresh ? "" : "Loading…");

    let answer;
    try {
      answer = await fetchAnswer();
    } catch (error) {
      if (load !== this.#loads) return;
      const message = /** @type {Error} */ (error).message;
      const retry = () => this.load(question, fetchAnswer, show);
      this.#setState(
        "failed",
        make(
          "span.error",
          {},
          isRefresh ? `${message} What is shown may be out of date.` : message,
        ),
        make("button", { type: "button", onclick: retry }, "Try again"),
      );
      return;
    }
    if (load !== this.#loads) return;
    this.#answered = question;
    this.#setState("ready", "");
    $(".content", this.#element).hidden = false;
    show(answer);
  }

  /**
   * @param {"loading" | "ready" | "failed"} state
   * @param {...(Node | string)} status
   */
  #setState(state, ...status) {
    const statusElement = $(".status", this.#element);
    // "Try again" is about to go, and must not take the focus with it.
    if (statusElement.contains(document.activeElement))
      this.#element.focus({ preventScroll: true });
    statusElement.replaceChildren(...status.filter(Boolean));
    this.#element.dataset.state = state;
    this.#element.ariaBusy = String(state === "loading");
  }
}
