from wandersplat.cli.main import main

main()
