"""Registers automata with the functions that take a machine or a grammar."""

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.normalise import uniform
from jaxsemiring.automata.scores import log_prob, string_weight
from jaxsemiring.automata.statistics import entropy, expected_count
from jaxsemiring.automata.sums import pathsum
from jaxsemiring.verbs import Verbs, register

register(Automaton, Verbs(pathsum, string_weight, log_prob, expected_count, entropy, uniform))
