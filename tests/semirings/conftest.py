import jax
import pytest


@pytest.fixture
def quick_compiles():
    """For tests of many tiny programs, whose time would go to the compiler's optimisations."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
