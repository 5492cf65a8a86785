"""Run tasks on this machine or on a cluster, and store their results in a folder.

Start with `tasks`, which defines jobs, tasks and executors. `placement` chooses between the two
executors, `local` and `cluster`. Both send a job to their workers through `packing`. `process`
limits a task to one thread, and `lifetime` deals with Ctrl-C and with orphaned workers.

`files` writes and checks single files, `folder` guards an output folder, and `ownership` decides
which existing files may be replaced. Nothing here knows what a training or a certificate is.
"""
