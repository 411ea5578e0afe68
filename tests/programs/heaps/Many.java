/** Keeps as many objects of about 100 bytes as its argument says. */
public class Many {
    static class Item {
        long a, b, c, d, e, f, g, h, i, j;
    }

    static Item[] items;

    public static void main(String[] arguments) throws Exception {
        items = new Item[Integer.parseInt(arguments[0])];
        java.util.Arrays.setAll(items, index -> new Item());
        System.out.println("ready");
        System.in.read();
    }
}
