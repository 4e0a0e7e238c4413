// The source of the live page: it passes each question to the server.

const source = {
  isLive: true,
  factors: [0, 0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 2, 3, 4],
  canList: () => true,

  /** The methods of `Answers` in answers.py name the questions. A refusal is thrown. */
  async ask(name, question = {}, { signal } = {}) {
    const response = await fetch(`api/${name}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(question),
      signal,
    }).catch(() => null);
    const isOurs = response?.headers.get("Content-Type") === "application/json";
    // A proxy answers for a server that has gone.
    if (!response || (!isOurs && response.status >= 502))
      throw Object.assign(new Error("The server does not answer."), { isOffline: true });
    if (!isOurs) throw new Error(`${response.status}: ${(await response.text()).slice(0, 300)}`);
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.error);
    return answer;
  },
};
