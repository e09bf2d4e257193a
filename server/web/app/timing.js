/**
 * Resolves after `ms`, or sooner if `signal` aborts.
 * @param {number} ms
 * @param {AbortSignal} [signal]
 * @returns {Promise<void>}
 */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", wake);
  });
}

/** A sleep that can be cut short. Ringing it while nobody sleeps skips the next sleep. */
export class Alarm {
  #rung = new AbortController();

  ring() {
    this.#rung.abort();
  }

  /** @param {number} ms */
  async sleep(ms) {
    await sleep(ms, this.#rung.signal);
    this.#rung = new AbortController();
  }
}
