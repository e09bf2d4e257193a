// Signs in, starts following the server, and draws the page.

import { closePanel, route } from "./actions.js";
import {
  failedWith,
  followOtherTabs,
  get,
  hasToken,
  isPassing,
  keepToken,
  tryToken,
} from "./api.js";
import { followHelpers } from "./helper-tree.js";
import { render } from "./libraries.js";
import { followLists } from "./lists.js";
import { describe, drawWith, focus, state, update } from "./state.js";
import { announceChange } from "./tabs.js";
import { sleep } from "./timing.js";
import { page, title } from "./views/page.js";

const RETRY_MS = 1000;

/** @param {string} [token] With none, the host may know the person by a cookie. */
async function signIn(token) {
  state.problem = "";
  if (token !== undefined) tryToken(token);
  for (;;) {
    try {
      const [me, { agents }, { commands }] = await Promise.all(
        ["me", "agents", "commands"].map(get),
      );
      if (state.me && state.me.user !== me.user) {
        keepToken();
        sessionStorage.clear();
        return location.reload();
      }
      Object.assign(state, { me, agents, commands, phase: "ready" });
      keepToken();
      route();
      announceChange();
      if (matchMedia("(pointer: fine)").matches) focus("message");
      return;
    } catch (error) {
      if (!isPassing(error)) return refuse(error);
    }
    await sleep(RETRY_MS);
  }
}

/** @param {unknown} error */
function refuse(error) {
  state.phase = "signed_out";
  if (!failedWith(error, 401)) state.problem = describe(error);
  else if (hasToken()) state.problem = "The server did not accept that token.";
  focus("token");
}

/** Takes the token out of the address, and so out of the history and of copied links. */
function takeToken() {
  // A plus sign in a token is itself, not a space.
  const address = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  const token = address.get("token") ?? undefined;
  if (token !== undefined) {
    address.delete("token");
    const rest = address.size > 0 ? `#${address}` : "";
    history.replaceState(null, "", location.pathname + location.search + rest);
  }
  return token;
}

addEventListener("hashchange", () => {
  const token = takeToken();
  if (token !== undefined) void signIn(token);
  else if (state.phase === "ready") route();
});

addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || event.defaultPrevented || document.querySelector("dialog[open]"))
    return;
  if (state.drawer) {
    state.drawer = false;
    focus("drawer-button");
  } else if (state.panel) {
    closePanel();
  }
});

addEventListener("resize", update);

drawWith(() => {
  document.title = title();
  render(page(signIn), document.body);
});
followOtherTabs(signIn);
void signIn(takeToken());
void followLists();
void followHelpers();
