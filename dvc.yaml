# `prepare` runs every time. It writes a manifest for each other stage, with the keys of that stage's
# runs. A key covers the run's settings, data, weights and imported code, so the manifest is the
# stage's only dependency. `amean config` lists the runs that would train.
stages:
  prepare:
    cmd: python -m stages.prepare
    always_changed: true
    params: [preset]
    outs:
      - data/prepared/${preset}: {cache: false, persist: true}

  source_only:
    cmd: python -m stages.train ${preset} source_only
    deps:
      - data/prepared/${preset}/stages/source_only.json
    outs:
      - runs/${preset}/source_only.json
      - models/${preset}/source_only

  mtda:
    foreach: ${baselines}
    do:
      cmd: python -m stages.train ${preset} mtda-${key}
      deps:
        - data/prepared/${preset}/stages/mtda-${key}.json
      outs:
        - runs/${preset}/mtda-${key}.json
        - models/${preset}/mtda-${key}

  btda:
    foreach: ${baselines}
    do:
      cmd: python -m stages.train ${preset} btda-${key}
      deps:
        - data/prepared/${preset}/stages/btda-${key}.json
      outs:
        - runs/${preset}/btda-${key}.json
        - models/${preset}/btda-${key}

  amean:
    cmd: python -m stages.train ${preset} amean
    deps:
      - data/prepared/${preset}/stages/amean.json
    outs:
      - runs/${preset}/amean.json
      - models/${preset}/amean

  amean_plus:
    cmd: python -m stages.train ${preset} amean_plus
    deps:
      - data/prepared/${preset}/stages/amean_plus.json
    outs:
      - runs/${preset}/amean_plus.json
      - models/${preset}/amean_plus

  ablate:
    cmd: python -m stages.train ${preset} ablate
    deps:
      - data/prepared/${preset}/stages/ablate.json
    outs:
      - runs/${preset}/ablate.json
      - models/${preset}/ablate

  tune:
    foreach: ${tune.sources}
    do:
      cmd: python -m stages.tune "${item}"
      deps:
        - data/prepared/${preset}/stages/tune-${item}.json
      outs:
        - runs/${preset}/tune-${item}.json

  metrics:
    cmd: python -m stages.metrics
    deps:
      - data/prepared/${preset}/stages/metrics.json
      - runs/${preset}
    outs:
      - reports/${preset}/results.csv: {cache: false}
      - reports/${preset}/summary.csv: {cache: false}
      - reports/${preset}/ranking.csv: {cache: false}
      - reports/${preset}/ablation.csv: {cache: false}
      - reports/${preset}/curves.csv: {cache: false}
      - reports/${preset}/report.html: {cache: false}
      - reports/${preset}/report.md: {cache: false}
      - reports/${preset}/tables.tex: {cache: false}
    metrics:
      - reports/${preset}/metrics.json: {cache: false}

plots:
  - reports/${preset}/curves.csv:
      template: stages/curves.vl.json
      title: Pooled accuracy against step
      x: step
      y: accuracy
