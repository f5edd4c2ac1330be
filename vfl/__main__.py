from vfl._cli.app import main

main()
