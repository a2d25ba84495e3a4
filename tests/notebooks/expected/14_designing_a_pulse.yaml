synthetic: true
