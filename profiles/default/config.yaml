# A killed build goes on with the same command.
rerun-incomplete: true
quiet: [host]
# Most jobs take milliseconds, and the default solver takes longer to choose among them.
scheduler: greedy
# The default rate limit makes every run with jobs idle for a second at its end. With 0 s the
# scheduler would spin, so llamake takes that to mean no limit.
max-jobs-per-timespan: 100/0s
