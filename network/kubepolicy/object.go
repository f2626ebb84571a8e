package kubepolicy

type object[Spec networkSpec | trafficSpec] struct {
	APIVersion string   `json:"apiVersion"`
	Kind       Kind     `json:"kind"`
	Metadata   metadata `json:"metadata"`
	Spec       Spec     `json:"spec"`
}

type metadata struct {
	Name        string            `json:"name"`
	Namespace   string            `json:"namespace,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Owners      []Owner           `json:"ownerReferences,omitempty"`
}

type selector struct {
	MatchLabels map[string]string `json:"matchLabels"`
}

func (o Options) metadata() metadata {
	m := metadata{Name: o.Name, Namespace: o.Namespace, Labels: o.Labels, Annotations: o.Annotations}
	if o.Owner != (Owner{}) {
		m.Owners = []Owner{o.Owner}
	}
	return m
}
