"""Run tasks, such as trainings, on this machine or on a cluster, and store their results.

Start with `tasks`, which defines jobs, tasks and executors. `placement` chooses between the two
executors, `local` and `cluster`. `process` packs a job for their workers, and limits a task to one
thread. `lifetime` deals with Ctrl-C, and ends workers whose main process has gone.

`files` writes and checks single files, `folder` guards an output folder, and `ownership` decides
which existing files may be replaced. Nothing here knows what a training or a certificate is.
"""
