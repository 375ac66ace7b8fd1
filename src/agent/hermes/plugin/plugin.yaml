name: kbmail-gate
version: "1"
description: Holds every tool call of a kbmail run until the worker has judged it.
