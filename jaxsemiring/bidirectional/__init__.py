"""Models that read in both directions: factorisations, bimachines, decompositions, masks and latent models."""

from jaxsemiring.automata.ambiguity import ambiguity
from jaxsemiring.automata.sequentiality import sequentiality
from jaxsemiring.bidirectional.bimachines import Bimachine, bimachine
from jaxsemiring.bidirectional.confix import confix_factorisation, confix_log_prob
from jaxsemiring.bidirectional.consistency import check_consistency
from jaxsemiring.bidirectional.decomposition import decompose, stochastic_form
from jaxsemiring.bidirectional.encoders import family_encoder
from jaxsemiring.bidirectional.fitting import fit_latent
from jaxsemiring.bidirectional.flow import Flow
from jaxsemiring.bidirectional.latent import LatentModel
from jaxsemiring.bidirectional.least_lookahead import lookahead
from jaxsemiring.bidirectional.masked import mask_kl, train_masked
from jaxsemiring.bidirectional.masks import mask_log_probs
from jaxsemiring.bidirectional.prefix import prefix_factorisation, prefix_log_prob
from jaxsemiring.bidirectional.stopping import tightness
from jaxsemiring.bidirectional.templates import GAP, MASK, infill

__all__ = [
    "GAP",
    "MASK",
    "Bimachine",
    "Flow",
    "LatentModel",
    "ambiguity",
    "bimachine",
    "check_consistency",
    "confix_factorisation",
    "confix_log_prob",
    "decompose",
    "family_encoder",
    "fit_latent",
    "infill",
    "lookahead",
    "mask_kl",
    "mask_log_probs",
    "prefix_factorisation",
    "prefix_log_prob",
    "sequentiality",
    "stochastic_form",
    "tightness",
    "train_masked",
]
