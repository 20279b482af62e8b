// HTTP requests to the study's server, and this tab's record of its answers.

const WARNING_DELAY_MS = 4000;
const TIMEOUT_MS = 20000;
const MAX_STORED_ANSWERS = 100;
const TIMEOUT_MESSAGE = "The server is not responding.";
const NETWORK_ERROR_MESSAGE = "Cannot reach the server. If it stopped, run the command again.";

const accessToken = new URLSearchParams(location.search).get("token");

/** A failed request. `status` is its HTTP status code, or undefined if there was no response. */
class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Returns the URL of `path` with the access token, and with `studyId`, which another study's server rejects. */
export function buildUrl(path, studyId) {
  const parameters = Object.entries({ token: accessToken, study: studyId }).filter(([, value]) => value);
  return `${path}?${new URLSearchParams(parameters)}`;
}

/** Returns the JSON response to a GET, or to a POST of `body`. Calls `onSlow` with a message if it is overdue. */
export async function fetchJson(url, { body, onSlow }) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const warningTimer = setTimeout(onSlow, WARNING_DELAY_MS, TIMEOUT_MESSAGE);
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  try {
    const response = await fetch(url, { signal, ...(body && post) });
    if (!response.ok) throw new RequestError(await response.text(), response.status);
    return await response.json();
  } catch (error) {
    if (error instanceof RequestError) throw error;
    throw new RequestError(signal.aborted ? TIMEOUT_MESSAGE : NETWORK_ERROR_MESSAGE);
  } finally {
    clearTimeout(warningTimer);
  }
}

/**
 * This tab's answers to one study, and the queue of operations that the server has not acknowledged.
 *
 * Operations are idempotent, and are sent strictly in order until each is acknowledged. An undo therefore
 * never overtakes its answer, and a lost, late or duplicate request cannot change the result.
 */
export class AnswerLog {
  #storageKey;
  #answers = [];
  #queue = [];

  constructor(studyId) {
    this.#storageKey = `exploregym:${studyId}`;
    try {
      [this.#answers, this.#queue] = JSON.parse(sessionStorage.getItem(this.#storageKey)) ?? [[], []];
    } catch {
      // Storage is disabled, so the log lasts until a reload.
    }
  }

  get canUndo() {
    return this.#answers.length > 0;
  }

  get questionNumber() {
    return (this.#answers.at(-1)?.number ?? 0) + 1;
  }

  /** The oldest queued operation, `{type: "answer" | "undo", answer}`, if any. */
  get firstOperation() {
    return this.#queue[0];
  }

  get lastOperation() {
    return this.#queue.at(-1);
  }

  enqueueAnswer(fields) {
    // `crypto.randomUUID` is unavailable over HTTP on a network address.
    const ticket = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const answer = { ...fields, ticket, number: this.questionNumber };
    this.#answers.push(answer);
    this.#queue.push({ type: "answer", answer });
    this.#persist();
  }

  enqueueUndo() {
    this.#queue.push({ type: "undo", answer: this.#answers.pop() });
    this.#persist();
  }

  /** Removes the first operation. An answer that the server rejected also leaves the undo history. */
  dequeue({ isRejected = false } = {}) {
    const { ticket } = this.#queue.shift().answer;
    if (isRejected) this.#answers = this.#answers.filter((answer) => answer.ticket !== ticket);
    this.#persist();
  }

  #persist() {
    try {
      // Removed first: after a failed write, a reload must not restore an outdated history.
      sessionStorage.removeItem(this.#storageKey);
      sessionStorage.setItem(this.#storageKey, JSON.stringify([this.#answers.slice(-MAX_STORED_ANSWERS), this.#queue]));
    } catch {
      // Storage is disabled or full, so the log lasts until a reload.
    }
  }
}
