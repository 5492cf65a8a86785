"""Certificates bound the risk of one model, with probability at least 1 − δ.

A method in `methods` first checks a request and describes its `Work`. Carrying that work out gives
counts: the losses and distances that the bounds need. The `folder` stores those counts, and the
method works every figure out from them again whenever the folder is opened.

The PAC-Bayes methods certify a network with noise on its weights, as `methods.pac_bayes` explains.
They train networks through the modules `preparation` and `job`, which know nothing of any method's
bounds. Only those two modules, `network`, `checks`, `recipes` and `predictor` import PyTorch. So a
certificate can be checked without PyTorch.
"""
