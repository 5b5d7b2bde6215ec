// Calls to the API. The key is kept until the tab is closed.

const STORED = "seawall-links-key";

export const hasKey = () => STORED in sessionStorage;
export const setKey = (key) => sessionStorage.setItem(STORED, key);
export const forgetKey = () => sessionStorage.removeItem(STORED);

/** Resolves to the answer's JSON, or throws the service's message. */
export async function call(method, path, body) {
  const response = await fetch(`/api/v1${path}`, {
    method,
    headers: {
      Authorization: `Bearer ${encodeURIComponent(sessionStorage.getItem(STORED))}`,
      "Content-Type": "application/json",
    },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The service doesn't answer.");
  });
  if (response.status === 401) {
    dispatchEvent(new Event("signedout"));
    throw new Error("That key is not valid.");
  }
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `The service answered ${response.status}.`);
  return answer;
}
