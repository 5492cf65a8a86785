"""The certificate methods, by name. Importing them loads no PyTorch."""

from genbound.certificates.methods.method import Method
from genbound.certificates.methods.paired import Paired
from genbound.certificates.methods.published import Published
from genbound.certificates.methods.self_certified import SelfCertified

METHODS: dict[str, type[Method]] = {each.name: each for each in (Paired, Published, SelfCertified)}
