from opgauge_cli.main import main

main()
