# A tiny model from scratch on synthetic reports, through every stage and method. It downloads no model.
name: demo

data:
  path: synthetic:5000

model:
  init: scratch
  layers: 2
  width: 96
  heads: 6
  vocabulary_size: 1500
  max_source_tokens: 96
  max_target_tokens: 32
  dropout: 0

pretrain:
  objective: mlm+mslm-noun
  epochs: 1
  batch_size: 16
  learning_rate: 1.0e-3

finetune:
  methods: [dadu, plain, dadu-thesis]
  epochs: 3
  batch_size: 16
  learning_rate: 1.0e-3

scale:
  zero_stage: 1
  precision: fp32  # bf16 gains nothing at this size
