import numpy as np
import pytest

from exploregym.envs.minigrid.random_integers import get_rng_addresses, sample_integer


@pytest.mark.parametrize("bit_generator", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_values_and_final_state_match_numpy(bit_generator):
    rng, reference = np.random.Generator(bit_generator(1)), np.random.Generator(bit_generator(1))
    addresses = get_rng_addresses(rng)
    for span in [1, 2, 3, 7, 19, 3 * 2**29] * 200:
        assert sample_integer(*addresses, -2, span - 2) == reference.integers(-2, span - 2)
    assert rng.random() == reference.random()
