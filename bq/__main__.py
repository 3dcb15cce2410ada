from bq.cli import main

main()
