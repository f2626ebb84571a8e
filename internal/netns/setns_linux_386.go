package netns

const sysSetns = 346
