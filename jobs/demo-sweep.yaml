# Which objective, how many epochs, what learning rate? Eight trials of a tiny model on synthetic reports:
#   bq sweep jobs/demo-sweep.yaml
name: demo-sweep

data:
  path: synthetic:3000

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
  epochs: 1
  batch_size: 16
  learning_rate: 1.0e-3

finetune:
  methods: [plain]
  batch_size: 16

scale:
  precision: fp32

sweep:
  space:
    pretrain.objective: [mlm, mlm+mslm-noun]
    finetune.epochs: [3, 2]
    finetune.learning_rate: [1.0e-3, 3.0e-4]
  asha: true
