"""Fine-tune a pretrained Hugging Face model on texts.

Start with `settings.py`, which has what users call. It is the only module here that can be imported
without PyTorch. `trainer.py` runs the trainings, `pretrained.py` finds and loads the model, and
`texts.py` prepares the rows. `language_model.py` and `classifier.py` each hold one kind of model,
and `text_model.py` has what the two kinds share.
"""

from genbound.learners.finetune.settings import PREFIX, FineTune

__all__ = ["PREFIX", "FineTune"]
