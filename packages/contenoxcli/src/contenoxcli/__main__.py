from contenoxcli.main import main

main()
