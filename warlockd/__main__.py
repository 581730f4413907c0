from warlockd.cli import main

main()
