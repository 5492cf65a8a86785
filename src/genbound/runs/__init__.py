"""A run retrains a learner on many splits of the data, and stores what each model predicted.

`spec` holds a run's options, from which `plan` draws the splits. `trainings` carries them out, or
`exchange` hands them to another program. `outputs` checks each model's answer and turns it into
arrays, `folder` stores those, and `evidence` reads them back for the analyses.
"""
