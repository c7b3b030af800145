# Edit this and run `dvc repro`, or try a change with `dvc exp run -S amean.gamma=0.3`.

preset: digits_mini # one of `presets`, at the end of this file
schedule: quick # quick: for a CPU. paper: the published settings, for a GPU
data_dir: data/raw # holds the benchmarks' official files, or your own domains
download: false # fetch the digit files that have a stable official address
weights: # a local weights file for a backbone, in place of the download
  alexnet: null
  resnet50: null

device: auto # auto, cpu, mps, cuda or cuda:N
precision: auto # auto (bf16 where the hardware has it), bf16 or fp32
workers: auto # runs at once; auto is one for each core or GPU
executor: local # where runs and trials execute: local or slurm
slurm: {partition: null, time: 240, cpus_per_task: 1, gpus_per_node: null, mem: null} # time: minutes or HH:MM:SS
oracle_settings: false # true marks every report as tuned with target labels

# In `train` and the methods' sections, null takes the preset's or the built-in default.
# `amean config` prints each resolved value, its origin and its meaning.

train: # the same for every method
  steps: null
  batch_size: null # of each half of a batch
  balance_classes: null # sample each source class equally often
  optimizer: null # adam or sgd
  lr: null
  pretrained_lr_scale: null
  lr_schedule: null # constant, inverse, cosine or trapezoid
  momentum: null
  weight_decay: null
  distortion: null # of small source images: auto, none, shape or shape_and_colour
  heavy_distortion: null # adds edge distractors, morphology, solarization and shading
  source_part: null # the fraction of steps on the source alone
  augment_target: null
  separate_statistics: null # of BatchNorm, for source and target
  discriminator_width: null
  evaluations: null # points on the accuracy curve
  compile: null # none, auto (CUDA graphs), graphs (for any method) or kernels (also torch.compile)

amean:
  scheme: null # joint or alternating
  domain_weight: null # lambda
  gamma: null # the weight of the loss between sub-targets
  gamma_rises: null # whether gamma is multiplied by t / T
  entropy_weight: null # beta
  diversity_weight: null
  vat_source_weight: null
  vat_target_weight: null # rho
  vat_radius: null
  vat_probe: null
  warmup: null # the fraction of adaptation steps over which beta and rho rise
  warmup_power: null # 1 is linear, and a larger value delays the rise
  reversal_ramp: null # the fraction over which the reversal strength rises
  k: null # a number or auto; by default, the number of domains in the blend
  refresh_every: null # M
  partition: null # dynamic, static or none
  balance_sub_targets: null # sample each equally often
  meta_learner: null # published or light
  pixel_weight: null # the pixels' weight in the meta-learner's input
  remove_class_means: null # from that input

amean_plus:
  k: null # a number, or by default auto
  warmup: null # the part of training on the source alone
  rounds: null # of labelling the target
  first_part: null # of each class's images, the part that the first round trusts
  last_part: null
  neighbours: null # over which predictions are smoothed
  boost: null # how many times as often a sub-target's rare classes may be drawn
  guard: null # whether a sub-target that collapses goes back to its first labels
  average_decay: null # of the teacher's weights
  label_smoothing: null

baselines: # each key is a file in amean/methods
  zero_shot: {} # only on siglip2_base-frozen
  dan: {feature_weight: null, logit_weight: null, estimator: null, warmup: null}
  rtn:
    mmd_weight: null
    mmd_ramp: null
    estimator: null
    entropy_weight: null
    diversity_weight: null
    entropy_ramp: null
  jan: {mmd_weight: null, warmup: null}
  revgrad: {domain_weight: null, reversal_ramp: null}
  adda: {source_part: null, encoder_lr_scale: null, discriminator_lr_scale: null}
  gta: {class_weight: null, domain_weight: null, noise: null, width: null}
  vada:
    domain_weight: null
    entropy_weight: null
    diversity_weight: null
    vat_source_weight: null
    vat_target_weight: null
    vat_radius: null
    vat_probe: null
    warmup: null
    average_decay: null
  dirt_t: # VADA's settings for its first phase, then its own
    domain_weight: null
    entropy_weight: null
    diversity_weight: null
    vat_source_weight: null
    vat_target_weight: null
    vat_radius: null
    vat_probe: null
    warmup: null
    average_decay: null
    refine_part: null
    refine_weight: null
    teacher_weight: null
    teacher_every: null
  cdan: {domain_weight: null, reversal_ramp: null, widest_product: null}
  mcc: {confusion_weight: null, temperature: null, warmup: null}
  fixmatch: {pseudo_label_weight: null, threshold: null, warmup: null, average_decay: null}

tune:
  sources: [] # the `tune` stage runs a study from each of these domains, so it is off
  method: amean
  backbone: null # by default, that of the preset's first block
  objective: reference # or agreement, information, nuclear_norm, source, blend; oracle reads labels
  margin: 0.01 # by which a trial must beat the first one, which has the current settings
  trials: 30
  jobs: 1 # more are faster, but then the order of trials is not repeatable
  sampler: tpe # tpe or random
  prune: true
  seed: 0
  study: null # the first part of the study's name; by default, the preset's
  storage: null # a database URL; by default, optuna.db
  space: # any key of `train` or of the method, with low and high, or with choices
    amean.gamma: {low: 0.03, high: 3.0, log: true, relative: true} # times the default
    amean.refresh_every: {low: 0.1, high: 1.0, log: true, relative: steps} # times train.steps
    amean.k: {low: 1, high: 6}
    amean.domain_weight: {low: 0.3, high: 3.0, log: true, relative: true}
    amean.entropy_weight: {low: 0.3, high: 3.0, log: true, relative: true}
    amean.diversity_weight: {low: 0.0, high: 1.0}
    amean.vat_source_weight: {low: 0.0, high: 1.0}
    amean.vat_target_weight: {low: 0.03, high: 3.0, log: true}
    amean.vat_radius: {low: 0.25, high: 2.5, log: true, relative: true}

# A block of a grid takes sources, methods and settings (mtda, btda); each defaults to all.
presets:
  digits_mini:
    data: {benchmark: digits_mini, image_size: 32}
    defaults: # by schedule; a value in the sections above overrides these
      quick:
        train.steps: 1200
        train.source_part: 0.0
        amean.diversity_weight: 0.0
        amean.remove_class_means: false
        amean.warmup: 1.0
        amean.domain_weight: 1.0
        amean.gamma: 0.1
        amean.entropy_weight: 1.0
        amean.vat_target_weight: 1.5
        amean.vat_radius: 3.5
        amean.warmup_power: 2.0
        revgrad.domain_weight: 1.0
        revgrad.reversal_ramp: 1.0
    grid:
      - {backbone: lenet, sources: [mnist], methods: [revgrad, amean, amean_plus], seeds: [0]}
      - {backbone: lenet, sources: [mnist], methods: [revgrad, amean, amean_plus], settings: [btda], seeds: [1, 2]}

  digit_five:
    data: {benchmark: digit_five, image_size: 32, domains: null} # null needs all five
    grid:
      - {backbone: lenet, sources: [mnist], seeds: [0]}
      - {backbone: lenet, methods: [revgrad, vada, amean, amean_plus], settings: [btda], seeds: [0]}
      - {backbone: convnet, sources: [mnist], methods: [vada, dirt_t, amean], settings: [btda], seeds: [0]}
      - {backbone: quicknet, methods: [amean_plus], settings: [btda], seeds: [0, 1, 2]}
      - {backbone: quicknet, methods: [amean_plus], settings: [mtda], seeds: [0]}
      - {backbone: quicknet, methods: [amean], settings: [btda], seeds: [0]}
    ablate:
      - backbone: lenet
        sources: [mnist]
        seeds: [0, 1, 2, 3, 4]
        variants:
          none: {partition: none}
          explicit: {partition: explicit}
          static: {partition: static}
          dynamic: {}
          class means kept: {remove_class_means: false}
          no entropy: {entropy_weight: 0}
          k = 6: {k: 6}
      - backbone: quicknet
        method: amean_plus
        seeds: [0]
        variants:
          k = auto: {}
          k = 1: {k: 1}
          k = 6: {k: 6}
          no neighbours: {neighbours: 0}
          no boost: {boost: 1}

  office31:
    data: {benchmark: office31, image_size: 256, domains: null}
    grid:
      - {backbone: resnet50-frozen, seeds: [0, 1, 2]}
      - {backbone: dinov2_base-frozen, methods: [amean_plus], seeds: [0, 1, 2]}
      - {backbone: dinov2_base-frozen, methods: [mcc, amean], settings: [btda], seeds: [0, 1, 2]}
    ablate:
      - backbone: resnet50-frozen
        method: amean_plus
        seeds: [0]
        variants:
          k = auto: {}
          k = 1: {k: 1}
          k = 2: {k: 2}
          k = 3: {k: 3}
          no neighbours: {neighbours: 0}
          one round: {rounds: 1}
      - backbone: resnet50-frozen
        seeds: [0, 1, 2]
        variants:
          none: {partition: none}
          explicit: {partition: explicit}
          static: {partition: static}
          dynamic: {}
          class means kept: {remove_class_means: false}
          no entropy: {entropy_weight: 0}
          k = auto: {k: auto}
          k = 3: {k: 3}
          k = 6: {k: 6}
          gamma = 0: {gamma: 0}
          gamma = 3: {gamma: 3}
          pixels x4: {pixel_weight: 4}
          uniform draws: {balance_sub_targets: false}
      - backbone: resnet50-frozen
        sources: [webcam]
        seeds: [0, 1, 2]
        variants:
          none, 3x steps: {partition: none, train.steps: 2400}
          dynamic, 3x steps: {train.steps: 2400}

  office_home:
    data: {benchmark: office_home, image_size: 256, domains: null}
    defaults:
      paper: {amean.refresh_every: 2000}
    grid:
      - {backbone: resnet50-frozen, seeds: [0, 1, 2]}
    ablate:
      - backbone: resnet50-frozen
        seeds: [0, 1, 2]
        variants:
          none: {partition: none}
          explicit: {partition: explicit}
          static: {partition: static}
          dynamic: {}
          class means kept: {remove_class_means: false}
          no entropy: {entropy_weight: 0}
          k = 2: {k: 2}
          k = 6: {k: 6}

  folders: # <data_dir>/<domain>/<class>/*; for small images, use image_size 32 and quicknet
    data: {benchmark: folders, image_size: 224, domains: null, unlabelled: [], skip_unreadable: false}
    grid:
      - {backbone: resnet50-frozen, methods: [revgrad, amean, amean_plus], seeds: [0, 1, 2]}
