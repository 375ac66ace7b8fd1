# An example for `kbmail plan`, which posts all of these tasks or none. See docs/plans.md.
tasks:
  # Without `to`, a task is for whichever agent claims it.
  - name: failures
    text: List last week's build failures, each with its log link.

  - name: flaky
    text: "Find out why the test in build #12 fails one run in ten."
    to: hermes
    role: explore
    time_limit: 30m
    # Who may take it over if hermes goes silent: a name, or `any`.
    fallback: any

  # It starts once both are done, and is given their reports.
  - name: summary
    after: [failures, flaky]
    text: |
      # 写本周构建周报
      At most five items, the most costly first.
