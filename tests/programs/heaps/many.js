// Keeps as many objects of about 100 bytes as its argument says.
class Item {
  a = 0;
  b = 0;
  c = 0;
  d = 0;
  e = 0;
  f = 0;
  g = 0;
  h = 0;
}

globalThis.items = Array.from({ length: Number(process.argv[2]) }, () => new Item());
console.log("ready");
process.stdin.resume();
