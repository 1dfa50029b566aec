from evohpo.cli.main import main

main()
