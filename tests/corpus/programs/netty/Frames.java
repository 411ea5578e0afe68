import io.netty.buffer.ByteBuf;
import io.netty.buffer.PooledByteBufAllocator;

/** The case that needs Netty. It is apart so that the other Java cases build without a download. */
public class Frames {
    public static void main(String[] arguments) throws Exception {
        byte[] packet = new byte[16384];
        Driver.run(number -> {
            for (int index = 0; index < 40; index++) {
                decodeFrame(packet, index % 4 == 0);
            }
        });
    }

    /** A heartbeat is dropped without a release. */
    static void decodeFrame(byte[] packet, boolean isHeartbeat) {
        ByteBuf frame = PooledByteBufAllocator.DEFAULT.directBuffer(packet.length).writeBytes(packet);
        if (!isHeartbeat) {
            frame.release();
        }
    }
}
