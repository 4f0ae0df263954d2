// Asking the server.

const GIVE_UP_MS = 5000;

class SignedOut extends Error {}

// get asks for the report, with a look-up of key unless that is null.
async function get(key) {
  const url = location.origin + location.pathname + queryWith(key, "json"); // fetch refuses a URL with credentials
  const ask = (redirect) => fetch(url, { redirect, signal: AbortSignal.timeout(GIVE_UP_MS) });
  // A redirect to a login elsewhere fails just as a dead server does, so it is noticed before it is followed.
  let response = await ask("manual");
  if (response.type === "opaqueredirect") response = await ask("follow").catch(() => { throw new SignedOut(); });
  if ([401, 403].includes(response.status) || (response.redirected && !response.ok)) throw new SignedOut();
  const body = await response.text();
  if (!response.ok) {
    const isPlain = response.headers.get("Content-Type")?.startsWith("text/plain");
    throw Object.assign(new Error(`HTTP ${response.status}`), { refusal: (isPlain && body.trim().slice(0, 300)) || `HTTP ${response.status}` });
  }
  if (!body.startsWith("{") || !body.includes('"busiest"')) throw new SignedOut(); // a login's own page
  const report = JSON.parse(body);
  if (!report.oldest) throw new Error("an older release answered"); // behind a load balancer
  // A cluster may answer from what it last saw. Both times are the server's, so our clock does not matter.
  const staleMs = Date.parse(response.headers.get("Date")) - Date.parse(report.taken);
  return { groups: [], ...report, asked: key, staleMs };
}

// getReport is get, except that a look-up which is refused does not cost the rest of the page.
async function getReport(key) {
  try {
    return await get(key);
  } catch (error) {
    if (!error.refusal || key === null) throw error;
    return { ...await get(null), asked: key, refusal: error.refusal };
  }
}
