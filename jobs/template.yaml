# Only data.path is required. The other values shown are the defaults.
# Any key can be set on the command line too: bq run JOB finetune.epochs=3
name: template
# storage: s3://bucket/runs        # results go to STORAGE/NAME; the default is $BQ_STORAGE, or else runs
seed: 0

data:
  path: corpus.csv                 # CSV, xlsx, JSON, Parquet, stories or line pairs: a file, folder, pattern or hf:// name
  document: null                   # the documents' column; null finds a usual name, such as text or article
  summary: null                    # the summaries' column; null finds a usual name, such as summary or highlights
  max_words: null                  # drop longer documents
  limit: null                      # keep at most this many rows in each split

model:
  init: FacebookAI/roberta-base    # or facebook/bart-base; without a GPU, distilbert/distilroberta-base, with max_steps
  max_source_tokens: 512           # the model reads this much of a document

pretrain:
  objective: null                  # mlm+mslm-noun, mlm, mslm-noun, none, ...; null pretrains only a model from scratch
  epochs: 10
  max_steps: null

finetune:
  methods: [dadu, plain]           # also dadu-thesis
  epochs: 5
  max_steps: null
  batch_size: null                 # documents a step, over all workers; null chooses from the data

decode:
  beams: 4
  min_tokens: null                 # null chooses from the training summaries
  max_tokens: null
  name_penalty: null               # against names and numbers that the document lacks; null is on unless it costs ROUGE
  long_documents: auto             # split, truncate or reject; auto takes what does best on the validation rows

scale:
  workers: auto                    # for each model
  zero_stage: auto                 # ZeRO-1 on several workers, plain torch on one
