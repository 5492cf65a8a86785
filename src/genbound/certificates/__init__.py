"""Certificates bound the risk of one model, with probability at least 1 − δ.

A method in `methods` first checks a request and describes its `Work`. Carrying that work out gives
counts: the losses and distances that the bounds need. The `folder` stores those counts, and the
method works every figure out from them again whenever the folder is opened.

The PAC-Bayes methods train networks through `preparation` and `job`, which know nothing of any
method's bounds. Those two, `network`, `checks`, `recipes` and `predictor` import PyTorch. No other
module does, so a certificate can be checked without PyTorch.
"""
