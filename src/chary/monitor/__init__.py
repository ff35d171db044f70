"""Detect model extraction: is someone copying my model through its API, and would I notice?"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
