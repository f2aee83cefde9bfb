import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/** How the Java loads of `cargo xtask bench` take their turns. clients.py describes the exchange. */
final class Turns {
    interface Turn {
        /** Gives the tally. */
        String take(double seconds) throws Exception;
    }

    interface Chore {
        void run() throws Exception;
    }

    private Turns() {}

    /** Returns when the benchmark wants no more. */
    static void take(Turn turn, Chore tidy) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        while (true) {
            System.out.println("ready");
            String seconds = input.readLine();
            if (seconds == null) {
                return;
            }
            System.out.println(turn.take(Double.parseDouble(seconds)));
            if (input.readLine() == null) {
                return;
            }
            tidy.run();
        }
    }
}
