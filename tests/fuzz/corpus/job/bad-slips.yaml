name: “a”
	rounds=2
