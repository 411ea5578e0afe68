// Works values out only when they are needed.

/** Calls `make` once. */
export function once<Value>(make: () => Value): () => Value {
  let value: Value | undefined;
  return () => (value ??= make());
}

/** Calls `make` again only when one of the inputs is another. */
export function derived<Inputs extends unknown[], Value>(
  inputs: () => [...Inputs],
  make: (...inputs: Inputs) => Value,
): () => Value {
  let last: { inputs: Inputs; value: Value } | undefined;
  return () => {
    const now = inputs();
    if (!last?.inputs.every((input, index) => input === now[index])) last = { inputs: now, value: make(...now) };
    return last.value;
  };
}

/** The entry for `key`, which is made if there is none. */
export function entry<Key, Value>(map: Map<Key, Value>, key: Key, make: () => Value): Value {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = make()));
  return value;
}
