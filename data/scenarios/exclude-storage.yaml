version: 1
name: exclude storage
description: No queue covers ephemeral-storage, so jobs that ask for it wait for ever. Have Kueue ignore it.
steps:
- exclude: ephemeral-storage
