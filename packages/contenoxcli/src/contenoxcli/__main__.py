from contenoxcli.entry import start

start()
