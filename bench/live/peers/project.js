// Scores and Q of one reading. Both the Node.js script and the Node-RED flow use it.
module.exports = ({ mean, scale, components }) => {
  const width = mean.length;
  const centred = new Float64Array(width);
  return (values) => {
    let q = 0;
    for (let j = 0; j < width; j++) {
      centred[j] = (values[j] - mean[j]) / scale[j];
      q += centred[j] * centred[j];
    }
    const scores = components.map((axis) => {
      let score = 0;
      for (let j = 0; j < width; j++) score += axis[j] * centred[j];
      q -= score * score;
      return score;
    });
    return { scores, q };
  };
};
