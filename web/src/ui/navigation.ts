// Keeps the state and the page's address the same, so that a link, Back and Forward lead to a view.

import { Address, type Choices } from "../model/address";
import { type State, Store } from "../model/state";
import { notify } from "./notice";

const TYPED = "typed";

/** The state that the address asks for. */
function stateInAddress(address: Address): State {
  const { state, misfits } = address.read(location.hash.slice(1));
  if (misfits.length > 0) notify(`What does not fit this report was left out of the link: ${misfits.join(", ")}.`);
  // Each entry of the history notes whether its search was typed, which no link can claim.
  return { ...state, isSearchTyped: history.state === TYPED };
}

function followAddress(store: Store, address: Address) {
  addEventListener("popstate", () => store.set(stateInAddress(address), "address"));
  // What the last run of changes was to, such as "search". The whole run is one step for Back.
  let run = "";
  store.onAnyChange((changed, cause) => {
    const subject = cause === "run" ? (changed.find((key) => key !== "isSearchTyped") ?? "") : "";
    const goesOn = subject !== "" && subject === run;
    run = subject;
    if (cause === "address") return;
    const url = new URL(location.href);
    url.hash = address.write(store.state);
    const note = store.state.isSearchTyped ? TYPED : null;
    try {
      if (goesOn || url.href === location.href) history.replaceState(note, "", url);
      else history.pushState(note, "", url);
    } catch {
      // A sandboxed frame has no history, and a browser may limit how often it changes. The page works without it.
    }
  });
}

/** `initial` is the state of an address without a fragment. */
export function storeInAddress(choices: Choices, initial: State): Store {
  const address = new Address(choices, initial);
  const store = new Store(stateInAddress(address));
  followAddress(store, address);
  return store;
}
