package shop;

import java.io.BufferedReader;
import java.io.InputStreamReader;

/** Leaks in Rust, through JNI, once for each line on stdin. Its argument is the library from thumbnails.rs. */
public class Thumbnails {
    static native void start();

    static native void resize(int width);

    static void serve(int requests) {
        for (int request = 0; request < requests; request++) {
            resize(request % 2 == 0 ? 64 : 640);
        }
    }

    public static void main(String[] arguments) throws Exception {
        System.load(arguments[0]);
        start();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (System.out.println("ready"); input.readLine() != null; System.out.println("done")) {
            serve(100);
        }
    }
}
