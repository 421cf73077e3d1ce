import tracemalloc

from common_jax.data.disk_groups import grouped_on_disk


def test_keys_are_sorted_as_text_and_values_keep_their_order():
    pairs = [("9", 0.1), ("é", None), ("10", "b"), ("009", {}), ("10", "a")]
    groups = [("009", [{}]), ("10", ["b", "a"]), ("9", [0.1]), ("é", [None])]
    assert list(grouped_on_disk(pairs, "pairs")) == groups


def test_the_values_are_not_held_in_memory():
    tracemalloc.start()
    try:
        pairs = ((n % 500, f"{n:4000}") for n in range(1000))
        assert sum(len(values) for _, values in grouped_on_disk(pairs, "pairs")) == 1000
        assert tracemalloc.get_traced_memory()[1] < 1000 * 4000 / 10
    finally:
        tracemalloc.stop()
