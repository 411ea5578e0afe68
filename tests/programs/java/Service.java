import com.sun.net.httpserver.HttpServer;
import java.io.ByteArrayOutputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.zip.GZIPOutputStream;

/** Answers every request with a compressed order, until stdin ends. zlib's state comes from malloc. */
public class Service {
    public static void main(String[] arguments) throws Exception {
        System.setProperty("sun.net.httpserver.nodelay", "true");
        HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 64);
        server.createContext("/", exchange -> {
            ByteArrayOutputStream body = new ByteArrayOutputStream();
            try (GZIPOutputStream compressed = new GZIPOutputStream(body)) {
                compressed.write(("{\"id\": " + System.nanoTime() + ", \"name\": \"Ada\"}").getBytes());
            }
            exchange.sendResponseHeaders(200, body.size());
            body.writeTo(exchange.getResponseBody());
            exchange.close();
        });
        server.start();
        System.out.println("ready " + server.getAddress().getPort());
        System.in.readAllBytes();
        System.exit(0);
    }
}
