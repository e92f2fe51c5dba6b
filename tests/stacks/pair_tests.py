"""What a prefill and a decode server of any stack must do. Its module gives the fixtures.

`pair` has `prefill`, `decode`, `generate(prompt)`, `abort(prompt)`, and `moved_bytes()`. `alone`
has the output of one server for each of PROMPTS.
"""

import contextlib

from servers import prompt_of

PROMPTS = [prompt_of(number, tokens) for number, tokens in enumerate([20, 150, 300, 40, 41, 42])]
BYTES_OF_A_TOKEN = 30 * 2 * 3 * 64 * 4  # Layers, K and V, heads, their width, and float32.


def expect_same_output(pair, alone, number):
    before = pair.moved_bytes()
    assert pair.generate(PROMPTS[number]) == alone[number]
    # The counters begin again with a new connection.
    after = pair.moved_bytes()
    assert after != before and after >= (len(PROMPTS[number]) - 1) * BYTES_OF_A_TOKEN


class PairTests:
    def test_greedy_output_equals_one_servers_and_the_cache_moved(self, alone, pair):
        for number in range(3):
            expect_same_output(pair, alone, number)

    def test_it_survives_a_pause_of_either_server(self, alone, pair):
        for server in (pair.prefill, pair.decode):
            server.pause(15)
        expect_same_output(pair, alone, 3)

    def test_it_survives_an_aborted_request(self, alone, pair):
        with contextlib.suppress(TimeoutError):
            pair.abort(prompt_of(50, 200))
        expect_same_output(pair, alone, 4)

    def test_it_survives_a_kill_and_restart(self, alone, pair):
        pair.prefill.close()
        pair.prefill.start()
        pair.wait_until_ready()
        expect_same_output(pair, alone, 5)

    def test_memory_stays_flat_over_200_requests(self, pair):
        sizes = []
        for number in range(220):
            pair.generate(prompt_of(100 + number, 20), new_tokens=2)
            if number in (19, 219):
                sizes.append((pair.prefill.mebibytes(), pair.decode.mebibytes()))
        print(f"MiB of the two servers after 20 and 220 requests: {sizes}")
        assert all(late - early < 32 for early, late in zip(*sizes, strict=True))
