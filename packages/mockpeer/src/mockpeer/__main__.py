from mockpeer.main import main

main()
