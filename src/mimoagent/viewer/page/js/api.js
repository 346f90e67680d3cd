import { queryOf } from "./route.js";

const PAUSE_MS = 1000;
const REST = 4; // a slow answer is asked for less often, so that watching a run does not slow it

export const fileLink = (run, unit, name) => `api/file?${queryOf({ run, unit, name })}`;

const firstAnswers = new Set();

/** Resolves once each question that is being asked has had its first answer drawn. */
export async function answered() {
  while (firstAnswers.size) await Promise.all(firstAnswers);
}

/** Keeps asking the server one question, and reports each answer that is new. */
export class Feed {
  #url;
  #controller;

  constructor(question, onAnswer, onError) {
    Object.assign(this, { question, onAnswer, onError });
  }

  ask(params = {}) {
    const url = `api/${this.question}?${queryOf(params)}`;
    if (url === this.#url) return;
    this.stop();
    this.#url = url;
    this.#controller = new AbortController();
    this.#follow(url, this.#controller.signal);
  }

  stop() {
    this.#controller?.abort();
    this.#url = undefined;
  }

  async #follow(url, signal) {
    const seen = {};
    while (!signal.aborted) {
      const started = performance.now();
      if (!seen.tag) {
        const first = this.#poll(url, signal, seen).finally(() => firstAnswers.delete(first));
        firstAnswers.add(first);
        await first;
      } else if (!document.hidden) await this.#poll(url, signal, seen);
      const pause = Math.max(PAUSE_MS, REST * (performance.now() - started));
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  async #poll(url, signal, seen) {
    let response, text;
    try {
      response = await fetch(url, { signal, headers: seen.tag ? { "If-None-Match": seen.tag } : {} });
      text = await response.text();
    } catch {
      response = null;
    }
    if (signal.aborted) return;
    document.getElementById("offline").hidden = response !== null;
    if (!response || response.status === 304) return;
    seen.tag = response.headers.get("ETag");
    if (!response.ok) return this.onError(refusal(response, text));
    try {
      this.onAnswer(JSON.parse(text));
    } catch (error) {
      this.onError(`This could not be drawn: ${error}`);
      reportError(error);
    }
  }
}

function refusal(response, text) {
  try {
    return JSON.parse(text).error;
  } catch {
    return `The server failed (${response.status}). Its terminal has the details.`;
  }
}
