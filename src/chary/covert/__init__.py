"""Design of experiments with a lab that you don't trust (Canetti and Karchmer 2021).

`design` draws experiments that say nothing of your hypothesis, and `Study.analyze` turns their
results into a model, its effects and the next rows to try.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
